package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const transactors = 2

// Each transaction writes to every partition, and commits its number for the group of the same name.
var transfers = topic{"transfers", 3, 3, "2"}

// transact goes on until it has committed one after the context's end, and gives that one's number.
func transact(ctx context.Context, id int, seed uint64) (number int64) {
	name, random := fmt.Sprint("transactor-", id), rand.New(rand.NewPCG(seed, uint64(100+id)))
	for {
		client := connect(name,
			kgo.TransactionalID(name),
			kgo.TransactionTimeout(3*patience),
			kgo.RecordPartitioner(kgo.ManualPartitioner()),
			kgo.ProduceRequestTimeout(patience),
			kgo.ProducerLinger(0),
		)
		var err error
		for err == nil {
			time.Sleep(100 * time.Millisecond)
			number++
			isLast := ctx.Err() != nil
			if err = transfer(client, name, id, number, isLast || random.IntN(4) > 0); err == nil && isLast {
				client.Close()
				return number
			}
		}
		// Its successor fences it, and so settles whatever it has left open.
		log.Printf("%s starts again: %v", name, err)
		client.Close()
	}
}

func transfer(client *kgo.Client, name string, id int, number int64, commits bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*patience)
	defer cancel()
	if number%4 == 0 {
		reportStanding(ctx, client, id)
	}
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	var records []*kgo.Record
	for index := range transfers.partitions {
		records = append(records, &kgo.Record{Topic: transfers.name, Partition: index, Value: fmt.Append(nil, id, number)})
	}
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return err
	}
	if err := commitNumber(ctx, client, name, id, number); err != nil {
		return err
	}
	if !commits {
		return client.EndTransaction(ctx, kgo.TryAbort)
	}
	emit("transfer", "asked", id, number)
	err := client.EndTransaction(ctx, kgo.TryCommit)
	if err == nil {
		emit("transfer", "acknowledged", id, number)
	}
	return err
}

// reportStanding asks for the group's commit. A deposed coordinator may give an old one, so the answer says
// only that this number was once committed.
func reportStanding(ctx context.Context, client *kgo.Client, id int) {
	if _, commits, err := fetchCommits(ctx, client, transfers.name); err == nil {
		if number := commits[partition{transfers.name, int32(id)}]; number > 0 {
			emit("transfer", "stood", id, number)
		}
	}
}

func commitNumber(ctx context.Context, client *kgo.Client, name string, id int, number int64) (err error) {
	request := kmsg.NewPtrTxnOffsetCommitRequest()
	request.TransactionalID, request.Group = name, transfers.name
	if request.ProducerID, request.ProducerEpoch, err = client.ProducerID(ctx); err != nil {
		return err
	}
	place := kmsg.NewTxnOffsetCommitRequestTopicPartition()
	place.Partition, place.Offset = int32(id), number
	request.Topics = []kmsg.TxnOffsetCommitRequestTopic{{Topic: transfers.name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{place}}}
	reply, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode)
}

// readTransfers reads what is committed, from the start, until the context ends or `isDone` says so.
func readTransfers(ctx context.Context, verb string, isDone func(value string) bool) {
	client := connect("transfers-"+verb,
		kgo.ConsumeTopics(transfers.name),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxWait(200*time.Millisecond),
	)
	defer client.Close()
	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		fetches.EachError(func(topic string, index int32, err error) {
			if !errors.Is(err, context.Canceled) {
				reportFetchError(verb, partition{topic, index}, err)
			}
		})
		for record := range fetches.RecordsAll() {
			emit("transfer", verb, string(record.Value), record.Partition)
			if isDone(string(record.Value)) {
				return
			}
		}
	}
}

func auditTransfers(lastNumbers [transactors]int64) {
	ctx, left := context.Background(), transactors*transfers.partitions
	readTransfers(ctx, "stored", func(value string) bool {
		for id, number := range lastNumbers {
			if value == fmt.Sprint(id, number) {
				left--
			}
		}
		return left == 0
	})
	client := connect("transfers-audit")
	defer client.Close()
	insist("read the last transactions' commits", func() error {
		_, commits, err := fetchCommits(ctx, client, transfers.name)
		for id, number := range lastNumbers {
			if stands := commits[partition{transfers.name, int32(id)}]; err == nil && stands != number {
				err = fmt.Errorf("transactor %d stands at %d after committing %d", id, stands, number)
			}
		}
		return err
	})
}
