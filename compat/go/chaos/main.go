// The clients of `cargo xtask chaos`. They judge nothing: they print what they were told, one event a
// line, in the order in which it happened. xtask/src/chaos/event.rs describes the lines.
//
// The load runs until stdin ends. Then every send is waited for, and all that is stored is read back.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

const (
	producers       = 3
	membersPerGroup = 2
	// Far below the defaults, so that a node that has gone silent is soon given up on.
	patience = 2 * time.Second
)

type topic struct {
	name       string
	partitions int32
	replicas   int16
	minInSync  string
}

var (
	// With two replicas on three nodes, a reassignment has somewhere to move to.
	moving = topic{"moving", 2, 2, "2"}
	topics = []topic{{"strict", 3, 3, "2"}, {"lenient", 2, 3, "1"}, moving}
	// A group in a rack reads from the replica there, which is mostly a follower.
	rackOfGroup = map[string]string{"from-leaders": "", "from-rack": "rack-2"}
)

type partition struct {
	topic string
	index int32
}

func (p partition) String() string { return fmt.Sprintf("%s-%d", p.topic, p.index) }

func topicNames() (names []string) {
	for _, topic := range topics {
		names = append(names, topic.name)
	}
	return names
}

func partitions() (all []partition) {
	for _, topic := range topics {
		for index := range topic.partitions {
			all = append(all, partition{topic.name, index})
		}
	}
	return all
}

var events = log.New(os.Stdout, "", 0)

func emit(words ...any) { events.Println(words...) }

func connect(name string, options ...kgo.Opt) *kgo.Client {
	// The members build their own requests for offsets, and these versions name topics and one group.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.OffsetCommit.Int16(), 9)
	versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 5)
	versions.SetMaxKeyVersion(kmsg.OffsetFetch.Int16(), 7)
	prefix := func() string { return time.Now().UTC().Format("15:04:05.000 ") + name + " " }
	client, err := kgo.NewClient(append(options,
		kgo.SeedBrokers(strings.Split(os.Args[1], ",")...),
		kgo.ClientID(name),
		kgo.MaxVersions(versions),
		kgo.DialTimeout(patience),
		kgo.RequestTimeoutOverhead(patience),
		kgo.MetadataMinAge(250*time.Millisecond),
		kgo.MetadataMaxAge(5*time.Second),
		kgo.RetryBackoffFn(func(int) time.Duration { return 200 * time.Millisecond }),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, prefix)),
	)...)
	if err != nil {
		log.Fatal(err)
	}
	return client
}

// insist is for a healthy cluster, which may still be moving a leader. The caller of this program bounds the wait.
func insist(what string, attempt func() error) {
	for err := attempt(); err != nil; err = attempt() {
		log.Printf("cannot yet %s: %v", what, err)
		time.Sleep(200 * time.Millisecond)
	}
}

// every calls `step` with a pause before each call, until the context ends.
func every(ctx context.Context, pause time.Duration, step func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			step()
		}
	}
}

func createTopics(admin *kadm.Client) {
	for _, topic := range append(topics, transfers) {
		insist("create "+topic.name, func() error {
			configs := map[string]*string{"min.insync.replicas": &topic.minInSync}
			_, err := admin.CreateTopic(context.Background(), topic.partitions, topic.replicas, configs, topic.name)
			if errors.Is(err, kerr.TopicAlreadyExists) {
				return nil
			}
			return err
		})
	}
}

func main() {
	var seed uint64
	if len(os.Args) != 3 {
		log.Fatal("usage: chaos HOST:PORT,... SEED")
	}
	if _, err := fmt.Sscan(os.Args[2], &seed); err != nil {
		log.Fatal(err)
	}
	admin := kadm.NewClient(connect("admin"))
	createTopics(admin)

	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, partition := range partitions() {
		for group := range rackOfGroup {
			emit("subscribed", group, partition)
		}
	}
	for id := range transactors {
		emit("transfer", "awaited", id, transfers.partitions)
	}
	emit("started")
	var lastNumbers [transactors]int64
	for id := range transactors {
		running.Go(func() { lastNumbers[id] = transact(ctx, id, seed) })
	}
	running.Go(func() { readTransfers(ctx, "read", func(string) bool { return false }) })
	for id := range producers {
		running.Go(func() { produce(ctx, id, seed) })
	}
	for group := range rackOfGroup {
		for index := range membersPerGroup {
			running.Go(func() { consume(ctx, group, fmt.Sprint(group, "-", index)) })
		}
	}
	running.Go(func() { churn(ctx, seed) })

	_, _ = io.Copy(io.Discard, os.Stdin)
	stop()
	running.Wait()
	auditTransfers(lastNumbers)
	audit(admin)
}
