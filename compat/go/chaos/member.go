package main

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type member struct {
	client      *kgo.Client
	group, name string
}

func consume(ctx context.Context, group, name string) {
	client := connect(name,
		kgo.ConsumerGroup(group),
		kgo.ConsumeTopics(topicNames()...),
		kgo.Rack(rackOfGroup[group]),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.SessionTimeout(6*time.Second),
		kgo.RebalanceTimeout(8*time.Second),
		kgo.HeartbeatInterval(time.Second),
		kgo.DisableAutoCommit(),
		// What is polled is committed in the generation that it was polled in.
		kgo.BlockRebalanceOnPoll(),
	)
	defer client.CloseAllowingRebalance()
	self := member{client, group, name}
	every(ctx, 200*time.Millisecond, func() {
		defer client.AllowRebalance()
		fetches := client.PollFetches(ctx)
		fetches.EachError(func(topic string, index int32, err error) { reportFetchError(name, partition{topic, index}, err) })
		positions := map[partition]int64{}
		for record := range fetches.RecordsAll() {
			emitRecord(record, "read", group)
			positions[partition{record.Topic, record.Partition}] = record.Offset + 1
		}
		if len(positions) > 0 {
			if err := self.commit(positions); err != nil {
				log.Printf("%s did not commit: %v", name, err)
			}
		}
	})
}

// Most errors are the faults themselves. These two say that a record that was served is gone.
func reportFetchError(reader string, from partition, err error) {
	if _, truncated := errors.AsType[*kgo.ErrDataLoss](err); truncated || errors.Is(err, kerr.OffsetOutOfRange) {
		emit("failed", reader, "cannot go on reading", from, "-", err)
	} else {
		log.Printf("%s cannot read %s: %v", reader, from, err)
	}
}

// commit first asks where the group stands, or it would paper over a commit that was lost. A deposed
// coordinator may give an old answer, as in Kafka, so an answer counts only if the same broker then
// acknowledges the commit. That is sent once, so that each one's fate is known.
func (m member) commit(positions map[partition]int64) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	emit("asking", m.name, m.group)
	coordinator, before, err := fetchCommits(ctx, m.client, m.group)
	if err != nil {
		return err
	}

	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = m.group
	request.MemberID, request.Generation = m.client.GroupMetadata()
	byTopic := map[string][]kmsg.OffsetCommitRequestTopicPartition{}
	for place, offset := range positions {
		entry := kmsg.NewOffsetCommitRequestTopicPartition()
		entry.Partition, entry.Offset = place.index, offset
		byTopic[place.topic] = append(byTopic[place.topic], entry)
	}
	for topic, entries := range byTopic {
		request.Topics = append(request.Topics, kmsg.OffsetCommitRequestTopic{Topic: topic, Partitions: entries})
	}
	reply, err := coordinator.Request(ctx, request)
	if err != nil {
		for place, offset := range positions {
			emit("unanswered", m.group, place, offset)
		}
		return err
	}
	for _, topic := range reply.(*kmsg.OffsetCommitResponse).Topics {
		for _, answer := range topic.Partitions {
			if place := (partition{topic.Topic, answer.Partition}); answer.ErrorCode == 0 {
				emit("committed", m.name, m.group, place, before[place], positions[place])
			} else {
				err = kerr.ErrorForCode(answer.ErrorCode)
			}
		}
	}
	return err
}

// fetchCommits also gives the broker that answered. A partition with no commit stands at 0.
func fetchCommits(ctx context.Context, client *kgo.Client, group string) (*kgo.Broker, map[partition]int64, error) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group = group
	shard := client.RequestSharded(ctx, request)[0]
	if shard.Err != nil {
		return nil, nil, shard.Err
	}
	reply := shard.Resp.(*kmsg.OffsetFetchResponse)
	commits, err := map[partition]int64{}, kerr.ErrorForCode(reply.ErrorCode)
	for _, topic := range reply.Topics {
		for _, answer := range topic.Partitions {
			commits[partition{topic.Topic, answer.Partition}] = max(answer.Offset, 0)
			err = errors.Join(err, kerr.ErrorForCode(answer.ErrorCode))
		}
	}
	return client.Broker(int(shard.Meta.NodeID)), commits, err
}
