package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// churn keeps the metadata changing, so that faults fall into changes and Raft's log is purged.
// A change may fail, and a deletion may find nothing to delete.
func churn(ctx context.Context, seed uint64) {
	client := connect("churn", kgo.DisableIdempotentWrite(), kgo.RequiredAcks(kgo.LeaderAck()))
	defer client.Close()
	admin, random := kadm.NewClient(client), rand.New(rand.NewPCG(seed, producers))
	admin.SetTimeoutMillis(int32(patience.Milliseconds()))

	step := 0
	every(ctx, 100*time.Millisecond, func() {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		// Names come back, so that a node that missed a deletion meets another topic of the same name.
		scratch := fmt.Sprint("scratch-", step/8%3)
		var err error
		switch step++; {
		case step%40 == 3:
			var request kadm.AlterPartitionAssignmentsReq
			nodes := random.Perm(3)
			request.Assign(moving.name, random.Int32N(moving.partitions), []int32{int32(nodes[0] + 1), int32(nodes[1] + 1)})
			_, err = admin.AlterPartitionAssignments(ctx, request)
		case step%40 == 22:
			_, err = admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, nil)
		case step%8 == 1:
			client.PurgeTopicsFromClient(scratch)
			_, err = admin.DeleteTopic(ctx, scratch)
		case step%8 == 2:
			if _, err = admin.CreateTopic(ctx, 1, 3, nil, scratch); err == nil {
				client.TryProduce(context.Background(), &kgo.Record{Topic: scratch, Value: []byte(scratch)}, nil)
			}
		default:
			// The cheapest way to a metadata entry.
			limit := fmt.Sprint(1<<20 + step)
			change := []kadm.AlterConfig{{Name: "max.message.bytes", Value: &limit}}
			_, err = admin.AlterTopicConfigs(ctx, change, moving.name)
		}
		if err != nil {
			log.Printf("step %d of the churn failed: %v", step, err)
		}
	})
}
