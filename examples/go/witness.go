package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// Witness has a partition's new owner prove that its log contains what the barrier's rows have seen. After a restore
// of the broker it does not, and the engine holds the partition before any command runs.
type Witness struct {
	connection *nats.Conn
	barrier    *Barrier
	mutex      sync.Mutex
	trusted    map[int64]Position
}

func (p Position) sameOwner(other Position) bool {
	return p.sameLog(other) && p.Epoch == other.Epoch
}

// Admit returns an error if the command must not run. It asks only at an owner's first command.
func (w *Witness) Admit(c Command) error {
	if c.Position == nil {
		return nil
	}
	sent := *c.Position
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if !w.trusted[sent.Partition].sameOwner(sent) {
		owner, err := w.check(c, sent)
		if err != nil {
			return err
		}
		w.trusted[sent.Partition] = owner
	}
	if !w.trusted[sent.Partition].sameOwner(sent) {
		return errors.New("this attempt is not from the present owner of its partition")
	}
	return nil
}

// check returns a position of the owner whose commands may run.
func (w *Witness) check(c Command, sent Position) (owner Position, err error) {
	all, err := w.barrier.Positions()
	if err != nil {
		return
	}
	var witnessed []Position
	for _, seen := range all {
		if !seen.sameOwner(sent) && (seen.Partition == sent.Partition || seen.NamespaceID != sent.NamespaceID) {
			witnessed = append(witnessed, seen)
		}
	}
	if witnessed == nil {
		return sent, nil
	}
	answer, err := w.askEnded(c.Saga, []string{c.ID}, witnessed)
	for _, head := range answer.Positions {
		if head.Partition == sent.Partition {
			owner = head
		}
	}
	return
}

// EndedAnswer has the ids whose sagas are not live, and the heads of their logs.
type EndedAnswer struct {
	Ended     []string
	Positions []Position
	Error     *struct{ Message string }
}

func (a EndedAnswer) hasEnded(id string) bool {
	for _, ended := range a.Ended {
		if ended == id {
			return true
		}
	}
	return false
}

// askEnded gets an answer only from an owner whose log contains what was witnessed.
func (w *Witness) askEnded(saga string, ids []string, witnessed []Position) (answer EndedAnswer, err error) {
	question := must(json.Marshal(object{"ids": ids, "witnessed": witnessed}))
	reply, err := w.connection.Request(w.barrier.namespace+".ended."+saga, question, 5*time.Second)
	if err != nil {
		return
	}
	if err = json.Unmarshal(reply.Data, &answer); err == nil && answer.Error != nil {
		err = fmt.Errorf("the log is not known to contain what this database has seen: %s", answer.Error.Message)
	}
	return
}
