package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A stamp says who wrote a record, and its place among that producer's records in the partition.
type stamp struct{ producer, sequence uint32 }

func (s stamp) String() string { return fmt.Sprint(s.producer, " ", s.sequence) }

// value is mostly small and now and then many pages long. Every byte follows from the stamp.
func (s stamp) value() []byte {
	random := rand.New(rand.NewPCG(uint64(s.producer), uint64(s.sequence)))
	words := random.IntN(25)
	if random.IntN(100) == 0 {
		words = random.IntN(4000)
	}
	value := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, s.producer), s.sequence)
	for range words {
		value = binary.BigEndian.AppendUint64(value, random.Uint64())
	}
	return value
}

// emitRecord adds the record's place and stamp to the words, unless it is not what its producer sent.
func emitRecord(record *kgo.Record, words ...any) {
	place := partition{record.Topic, record.Partition}
	if len(record.Value) >= 8 {
		found := stamp{binary.BigEndian.Uint32(record.Value), binary.BigEndian.Uint32(record.Value[4:])}
		if bytes.Equal(found.value(), record.Value) {
			emit(append(words, place, record.Offset, found)...)
			return
		}
	}
	emit("failed", "offset", record.Offset, "of", place, "is damaged")
}

// produce retries for ever, so a send fails only if the cluster has lost track of the producer.
func produce(ctx context.Context, id int, seed uint64) {
	name := fmt.Sprint("producer-", id)
	client := connect(name,
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProduceRequestTimeout(patience),
		kgo.ProducerLinger(0),
		kgo.UnknownTopicRetries(-1),
		kgo.StopProducerOnDataLossDetected(),
	)
	defer client.Close()
	answered := func(record *kgo.Record, err error) {
		if err != nil {
			emit("failed", name, "cannot send to", partition{record.Topic, record.Partition}, "-", err)
		} else {
			emitRecord(record, "acknowledged")
		}
	}

	random, all, sent := rand.New(rand.NewPCG(seed, uint64(id))), partitions(), map[partition]uint32{}
	every(ctx, 50*time.Millisecond, func() {
		to := all[random.IntN(len(all))]
		for range 1 + random.IntN(4) {
			value := stamp{uint32(id), sent[to]}.value()
			sent[to]++
			client.Produce(context.Background(), &kgo.Record{Topic: to.topic, Partition: to.index, Value: value}, answered)
		}
	})
	insist("flush", func() error { return client.Flush(context.Background()) })
}
