package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

type franz struct {
	seeds    []string
	version  string
	security []kgo.Opt
}

func (f franz) connect(options ...kgo.Opt) (*kgo.Client, error) {
	options = append(options,
		kgo.SeedBrokers(f.seeds...),
		kgo.MetadataMinAge(100*time.Millisecond),
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)),
	)
	options = append(options, f.security...)
	if f.version != "" {
		versions := kversion.FromString(f.version)
		if versions == nil {
			return nil, fmt.Errorf("franz-go knows no Kafka %s", f.version)
		}
		options = append(options, kgo.MaxVersions(versions))
	}
	return kgo.NewClient(options...)
}

func (f franz) produce(r request) error {
	codecs := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	acks := map[string]kgo.Acks{"0": kgo.NoAck(), "1": kgo.LeaderAck(), "all": kgo.AllISRAcks()}
	options := []kgo.Opt{
		kgo.ProducerBatchCompression(codecs[r.Codec]),
		kgo.RequiredAcks(acks[r.Acks]),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.AllowAutoTopicCreation(),
		kgo.UnknownTopicRetries(-1),
	}
	if !r.Idempotent {
		options = append(options, kgo.DisableIdempotentWrite())
	}
	producer, err := f.connect(options...)
	if err != nil {
		return err
	}
	defer producer.Close()

	var records []*kgo.Record
	for _, given := range r.Records {
		next := &kgo.Record{
			Topic: r.Topic, Partition: given.Partition, Timestamp: time.UnixMilli(given.Timestamp),
			Key: toBytes(given.Key), Value: toBytes(given.Value),
		}
		for _, header := range given.Headers {
			next.Headers = append(next.Headers, kgo.RecordHeader{Key: header[0], Value: []byte(header[1])})
		}
		records = append(records, next)
	}
	if err := producer.ProduceSync(context.Background(), records...).FirstErr(); err != nil {
		return err
	}
	for index, sent := range records {
		emit("acked", fields{"index": index, "partition": sent.Partition, "offset": sent.Offset})
	}
	return nil
}

// emitFranzRecord adds what only this client reveals: how the record's batch is stored.
func emitFranzRecord(got *kgo.Record) {
	headers := [][2]string{}
	for _, header := range got.Headers {
		headers = append(headers, [2]string{header.Key, string(header.Value)})
	}
	emit("record", fields{
		"record": record{got.Partition, got.Offset, got.Timestamp.UnixMilli(), toText(got.Key), toText(got.Value), headers},
		"batch": fields{
			"codec":       []string{"none", "gzip", "snappy", "lz4", "zstd"}[got.Attrs.CompressionType()],
			"producer_id": got.ProducerID,
		},
	})
}

func (f franz) read(r request) error {
	start := map[string]map[int32]kgo.Offset{r.Topic: {r.Partition: kgo.NewOffset().At(r.Offset)}}
	consumer, err := f.connect(kgo.ConsumePartitions(start))
	if err != nil {
		return err
	}
	defer consumer.Close()
	for left := r.Count; left > 0; {
		fetches := consumer.PollRecords(context.Background(), left)
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(emitFranzRecord)
		left -= fetches.NumRecords()
	}
	return nil
}

func franzGroupOptions(r request) []kgo.Opt {
	report := func(event string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, changed map[string][]int32) {
			emit(event, fields{"partitions": append([]int32{}, changed[r.Topic]...)})
		}
	}
	balancers := map[string]kgo.GroupBalancer{
		"eager": kgo.RangeBalancer(), "cooperative": kgo.CooperativeStickyBalancer(), "server": kgo.StickyBalancer(),
	}
	resets := map[string]kgo.Offset{
		"earliest": kgo.NewOffset().AtStart(), "latest": kgo.NewOffset().AtEnd(), "none": kgo.NewOffset().AtCommitted(),
	}
	options := []kgo.Opt{
		kgo.ConsumerGroup(r.Group),
		kgo.ConsumeTopics(r.Topic),
		kgo.Balancers(balancers[r.Assignor]),
		kgo.ConsumeResetOffset(resets[r.Reset]),
		kgo.SessionTimeout(time.Duration(r.SessionMs) * time.Millisecond),
		kgo.HeartbeatInterval(300 * time.Millisecond),
		kgo.OnPartitionsAssigned(report("assigned")),
		kgo.OnPartitionsRevoked(report("revoked")),
		kgo.OnPartitionsLost(report("revoked")),
	}
	if r.Assignor == "server" {
		options = append(options, kgo.ServerSideBalancer())
	}
	if r.Instance != "" {
		options = append(options, kgo.InstanceID(r.Instance))
	}
	if r.Commit == "auto" {
		return append(options, kgo.AutoCommitInterval(200*time.Millisecond))
	}
	return append(options, kgo.DisableAutoCommit())
}

func (f franz) consume(ctx context.Context, r request) error {
	consumer, err := f.connect(franzGroupOptions(r)...)
	if err != nil {
		return err
	}
	defer consumer.Close()
	for seen := 0; ; {
		fetches := consumer.PollRecords(ctx, 1)
		if ctx.Err() != nil {
			return nil
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		for got := range fetches.RecordsAll() {
			emitFranzRecord(got)
			r.work()
			switch r.Commit {
			case "sync":
				if err := consumer.CommitRecords(context.Background(), got); err != nil {
					return err
				}
			case "async":
				consumer.CommitOffsets(context.Background(), consumer.UncommittedOffsets(), nil)
			}
			if seen++; seen == r.Limit {
				consumer.PauseFetchTopics(r.Topic)
			}
		}
	}
}

func (f franz) admin(r request) (any, error) {
	connection, err := f.connect()
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	ctx, admin := context.Background(), kadm.NewClient(connection)
	var offsets kadm.Offsets
	offsets.AddOffset(r.Topic, r.Partition, r.Offset, -1)

	switch r.Op {
	case "offset_range":
		start, startErr := listOffset(connection, r, -2)
		end, endErr := listOffset(connection, r, -1)
		return []int64{start, end}, errors.Join(startErr, endErr)
	case "offset_at":
		offset, err := listOffset(connection, r, r.Time)
		return foundOffset(offset), err
	case "create_topic":
		_, err := admin.CreateTopic(ctx, r.Partitions, -1, r.Configs, r.Topic)
		return nil, err
	case "list_topics":
		topics, err := admin.ListTopics(ctx)
		return append([]string{}, topics.Names()...), err
	case "count_partitions":
		topics, err := admin.ListTopics(ctx, r.Topic)
		return len(topics[r.Topic].Partitions), errors.Join(err, topics.Error())
	case "grow_topic":
		grown, err := admin.UpdatePartitions(ctx, int(r.Partitions), r.Topic)
		return nil, errors.Join(err, grown.Error())
	case "delete_topic":
		_, err := admin.DeleteTopic(ctx, r.Topic)
		return nil, err
	case "set_config":
		altered, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: r.Key, Value: &r.Value}}, r.Topic)
		if err != nil {
			return nil, err
		}
		return nil, altered[0].Err
	case "get_config":
		described, err := admin.DescribeTopicConfigs(ctx, r.Topic)
		if err != nil {
			return nil, err
		}
		for _, config := range described[0].Configs {
			if config.Key == r.Key {
				return config.Value, nil
			}
		}
		return nil, described[0].Err
	case "delete_records":
		deleted, err := admin.DeleteRecords(ctx, offsets)
		return nil, errors.Join(err, deleted.Error())
	case "list_groups":
		groups, err := admin.ListGroups(ctx)
		return append([]string{}, groups.Groups()...), err
	case "describe_group":
		groups, err := admin.DescribeGroups(ctx, r.Group)
		return []any{groups[r.Group].State, len(groups[r.Group].Members)}, errors.Join(err, groups.Error())
	case "commit":
		return nil, admin.CommitAllOffsets(ctx, r.Group, offsets)
	case "committed":
		commits, err := admin.FetchOffsets(ctx, r.Group)
		if commit, found := commits.Lookup(r.Topic, r.Partition); found {
			return foundOffset(commit.At), commit.Err
		}
		return nil, err
	case "delete_group":
		_, err := admin.DeleteGroup(ctx, r.Group)
		return nil, err
	}
	return nil, fmt.Errorf("unknown operation %s", r.Op)
}

// listOffset bypasses kadm, which hides "no such record" behind the end offset.
func listOffset(connection *kgo.Client, r request, timestamp int64) (int64, error) {
	partition := kmsg.NewListOffsetsRequestTopicPartition()
	partition.Partition, partition.Timestamp = r.Partition, timestamp
	list := kmsg.NewPtrListOffsetsRequest()
	list.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: r.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{partition}}}
	reply, err := list.RequestWith(context.Background(), connection)
	if err != nil {
		return 0, err
	}
	found := reply.Topics[0].Partitions[0]
	return found.Offset, kerr.ErrorForCode(found.ErrorCode)
}
