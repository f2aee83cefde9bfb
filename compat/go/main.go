// The driver for the Go clients. docs/compatibility.md describes the protocol that it speaks.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"sync"
	"time"
)

type record struct {
	Partition int32       `json:"partition"`
	Offset    int64       `json:"offset"`
	Timestamp int64       `json:"timestamp"`
	Key       *string     `json:"key"`
	Value     *string     `json:"value"`
	Headers   [][2]string `json:"headers"`
}

// request holds the fields of every operation; each uses a few.
type request struct {
	Op         string
	Topic      string
	Group      string
	Partition  int32
	Partitions int32
	Offset     int64
	Time       int64
	Count      int
	Key        string
	Value      string
	Configs    map[string]*string
	Settings   map[string]string
	Codec      string
	Acks       string
	Idempotent bool
	Records    []record
	Assignor   string
	Instance   string
	Reset      string
	Commit     string
	Limit      int
	SessionMs  int `json:"session_ms"`
	WorkMs     int `json:"work_ms"`
}

// work stands for what an application does with a record.
func (r request) work() {
	time.Sleep(time.Duration(r.WorkMs) * time.Millisecond)
}

type fields map[string]any

type client interface {
	produce(request) error
	read(request) error
	// consume runs until the context ends.
	consume(context.Context, request) error
	admin(request) (any, error)
}

var stdout sync.Mutex

func emit(event string, body fields) {
	stdout.Lock()
	defer stdout.Unlock()
	body["event"] = event
	if err := json.NewEncoder(os.Stdout).Encode(body); err != nil {
		log.Fatal(err)
	}
}

func toBytes(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

func toText(bytes []byte) *string {
	if bytes == nil {
		return nil
	}
	return new(string(bytes))
}

// foundOffset turns the protocol's -1 into null.
func foundOffset(offset int64) any {
	if offset < 0 {
		return nil
	}
	return offset
}

func perform(c client, r request) (any, error) {
	switch r.Op {
	case "configure":
		if f, ok := c.(*franz); ok {
			return nil, f.configure(r.Settings)
		}
		return nil, errors.ErrUnsupported
	case "produce":
		return nil, c.produce(r)
	case "read":
		return nil, c.read(r)
	case "consume":
		ctx, stop := context.WithCancel(context.Background())
		go func() {
			defer stop()
			if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
				log.Print(err)
			}
		}()
		return nil, c.consume(ctx, r)
	default:
		return c.admin(r)
	}
}

func main() {
	library, seeds, version := os.Args[1], strings.Split(os.Args[2], ","), ""
	if len(os.Args) > 3 {
		version = os.Args[3]
	}
	c := map[string]client{"franz-go": &franz{seeds: seeds, version: version}, "sarama": saramaClient{seeds, version}}[library]

	for requests := json.NewDecoder(os.Stdin); requests.More(); {
		var r request
		if err := requests.Decode(&r); err != nil {
			log.Fatal(err)
		}
		if result, err := perform(c, r); err != nil {
			emit("failed", fields{"error": fmt.Sprint(err)})
		} else {
			emit("done", fields{"result": result})
		}
	}
}
