package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
)

type saramaClient struct {
	seeds   []string
	version string
}

func (s saramaClient) config() *sarama.Config {
	sarama.Logger = log.New(os.Stderr, "", log.Lmicroseconds)
	config := sarama.NewConfig()
	config.Version = sarama.MaxVersion
	if s.version != "" {
		version, err := sarama.ParseKafkaVersion(s.version)
		if err != nil {
			log.Fatal(err)
		}
		config.Version = version
	}
	// The default gives a topic that is being created less than a second to appear.
	config.Metadata.Retry.Max = 40
	config.Producer.Retry.Max = 100
	config.Consumer.Return.Errors = true
	// Commits share a connection with fetches, so each waits behind a parked one.
	config.Consumer.MaxWaitTime = 50 * time.Millisecond
	return config
}

func (s saramaClient) produce(r request) error {
	config := s.config()
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	acks := map[string]sarama.RequiredAcks{"0": sarama.NoResponse, "1": sarama.WaitForLocal, "all": sarama.WaitForAll}
	config.Producer.RequiredAcks = acks[r.Acks]
	config.Producer.Idempotent = r.Idempotent
	config.Net.MaxOpenRequests = 1
	if err := config.Producer.Compression.UnmarshalText([]byte(r.Codec)); err != nil {
		return err
	}
	producer, err := sarama.NewSyncProducer(s.seeds, config)
	if err != nil {
		return err
	}

	var messages []*sarama.ProducerMessage
	for _, given := range r.Records {
		message := &sarama.ProducerMessage{
			Topic: r.Topic, Partition: given.Partition, Timestamp: time.UnixMilli(given.Timestamp),
			Key: sarama.ByteEncoder(toBytes(given.Key)), Value: sarama.ByteEncoder(toBytes(given.Value)),
		}
		for _, header := range given.Headers {
			message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(header[0]), Value: []byte(header[1])})
		}
		messages = append(messages, message)
	}
	if err := producer.SendMessages(messages); err != nil {
		if failures, ok := errors.AsType[sarama.ProducerErrors](err); ok {
			return failures[0]
		}
		return err
	}
	for index, sent := range messages {
		emit("acked", fields{"index": index, "partition": sent.Partition, "offset": sent.Offset})
	}
	return producer.Close()
}

func emitSaramaRecord(got *sarama.ConsumerMessage) {
	headers := [][2]string{}
	for _, header := range got.Headers {
		headers = append(headers, [2]string{string(header.Key), string(header.Value)})
	}
	emit("record", fields{
		"record": record{got.Partition, got.Offset, got.Timestamp.UnixMilli(), toText(got.Key), toText(got.Value), headers},
	})
}

func (s saramaClient) read(r request) error {
	consumer, err := sarama.NewConsumer(s.seeds, s.config())
	if err != nil {
		return err
	}
	partition, err := consumer.ConsumePartition(r.Topic, r.Partition, r.Offset)
	if err != nil {
		return err
	}
	for range r.Count {
		select {
		case got := <-partition.Messages():
			emitSaramaRecord(got)
		case err := <-partition.Errors():
			return err
		}
	}
	return errors.Join(partition.Close(), consumer.Close())
}

type saramaMember struct {
	request
	seen atomic.Int64
}

func (*saramaMember) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*saramaMember) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (m *saramaMember) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	// A cooperative rebalance calls neither Setup nor Cleanup.
	emit("assigned", fields{"partitions": []int32{claim.Partition()}})
	defer emit("revoked", fields{"partitions": []int32{claim.Partition()}})
	for got := range claim.Messages() {
		emitSaramaRecord(got)
		m.work()
		if m.Commit != "none" {
			session.MarkMessage(got, "")
		}
		if m.Commit == "sync" {
			session.Commit()
		}
		if m.seen.Add(1) == int64(m.Limit) {
			// Returning would end the session.
			<-session.Context().Done()
			break
		}
	}
	return nil
}

func (s saramaClient) consume(ctx context.Context, r request) error {
	config := s.config()
	// sarama retries what it can by itself, and logs what it cannot.
	config.Consumer.Return.Errors = false
	config.Consumer.Group.InstanceId = r.Instance
	config.Consumer.Group.Session.Timeout = time.Duration(r.SessionMs) * time.Millisecond
	config.Consumer.Group.Heartbeat.Interval = 300 * time.Millisecond
	config.Consumer.Group.Rebalance.Retry.Max = 100
	config.Consumer.Group.Rebalance.Retry.Backoff = 300 * time.Millisecond
	config.Consumer.Offsets.Initial = map[string]int64{"earliest": sarama.OffsetOldest, "latest": sarama.OffsetNewest}[r.Reset]
	config.Consumer.Offsets.AutoCommit.Enable = r.Commit == "auto"
	config.Consumer.Offsets.AutoCommit.Interval = 200 * time.Millisecond
	if r.WorkMs > 0 {
		// A claim gives its partition up only when it has worked through its buffer.
		config.ChannelBufferSize = 4
	}
	if r.Assignor == "cooperative" {
		config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{sarama.NewBalanceStrategyCooperativeSticky()}
	}
	group, err := sarama.NewConsumerGroup(s.seeds, r.Group, config)
	if err != nil {
		return err
	}
	for member := (&saramaMember{request: r}); ctx.Err() == nil; {
		if err := group.Consume(ctx, []string{r.Topic}, member); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return group.Close()
}

func (s saramaClient) admin(r request) (any, error) {
	config := s.config()
	config.Metadata.AllowAutoTopicCreation = false
	connection, err := sarama.NewClient(s.seeds, config)
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	admin, err := sarama.NewClusterAdminFromClient(connection)
	if err != nil {
		return nil, err
	}

	switch r.Op {
	case "offset_range":
		start, startErr := connection.GetOffset(r.Topic, r.Partition, sarama.OffsetOldest)
		end, endErr := connection.GetOffset(r.Topic, r.Partition, sarama.OffsetNewest)
		return []int64{start, end}, errors.Join(startErr, endErr)
	case "offset_at":
		offset, err := connection.GetOffset(r.Topic, r.Partition, r.Time)
		return foundOffset(offset), err
	case "create_topic":
		detail := &sarama.TopicDetail{NumPartitions: r.Partitions, ReplicationFactor: 1, ConfigEntries: r.Configs}
		return nil, admin.CreateTopic(r.Topic, detail, false)
	case "list_topics":
		topics, err := admin.ListTopics()
		return slices.AppendSeq([]string{}, maps.Keys(topics)), err
	case "count_partitions":
		partitions, err := connection.Partitions(r.Topic)
		return len(partitions), err
	case "grow_topic":
		return nil, admin.CreatePartitions(r.Topic, r.Partitions, nil, false)
	case "delete_topic":
		return nil, admin.DeleteTopic(r.Topic)
	case "set_config":
		return nil, admin.AlterConfig(sarama.TopicResource, r.Topic, map[string]*string{r.Key: &r.Value}, false)
	case "get_config":
		resource := sarama.ConfigResource{Type: sarama.TopicResource, Name: r.Topic, ConfigNames: []string{r.Key}}
		entries, err := admin.DescribeConfig(resource)
		if len(entries) != 1 {
			return nil, errors.Join(err, fmt.Errorf("asked for one setting and got %d", len(entries)))
		}
		return entries[0].Value, err
	case "delete_records":
		return nil, admin.DeleteRecords(r.Topic, map[int32]int64{r.Partition: r.Offset})
	case "list_groups":
		groups, err := admin.ListConsumerGroups()
		return slices.AppendSeq([]string{}, maps.Keys(groups)), err
	case "describe_group":
		groups, err := admin.DescribeConsumerGroups([]string{r.Group})
		if err != nil {
			return nil, err
		}
		return []any{groups[0].State, len(groups[0].Members)}, nil
	case "committed":
		commits, err := admin.ListConsumerGroupOffsets(r.Group, map[string][]int32{r.Topic: {r.Partition}})
		if err != nil {
			return nil, err
		}
		return foundOffset(commits.GetBlock(r.Topic, r.Partition).Offset), nil
	case "delete_group":
		return nil, admin.DeleteConsumerGroup(r.Group)
	}
	return nil, fmt.Errorf("unknown operation %s", r.Op)
}
