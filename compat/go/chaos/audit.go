package main

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// audit reports what the cluster holds once the load has stopped: every end, record and commit.
func audit(admin *kadm.Client) {
	ctx := context.Background()
	var ends kadm.ListedOffsets
	insist("list the ends", func() (err error) {
		ends, err = admin.ListEndOffsets(ctx, append(topicNames(), transfers.name, "__consumer_offsets", "__transaction_state")...)
		return errors.Join(err, ends.Error())
	})
	ends.Each(func(end kadm.ListedOffset) { emit("end", partition{end.Topic, end.Partition}, end.Offset) })

	client := connect("audit",
		kgo.ConsumeTopics(topicNames()...),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxWait(200*time.Millisecond),
	)
	defer client.Close()
	next := map[partition]int64{}
	for _, place := range partitions() {
		for next[place] < ends[place.topic][place.index].Offset {
			fetches := client.PollFetches(ctx)
			fetches.EachError(func(topic string, index int32, err error) { reportFetchError("audit", partition{topic, index}, err) })
			for record := range fetches.RecordsAll() {
				emitRecord(record, "stored")
				next[partition{record.Topic, record.Partition}] = record.Offset + 1
			}
		}
	}

	for group := range rackOfGroup {
		var commits map[partition]int64
		insist("read the commits", func() (err error) {
			_, commits, err = fetchCommits(ctx, client, group)
			return err
		})
		for _, place := range partitions() {
			emit("stands", group, place, commits[place])
		}
	}
}
