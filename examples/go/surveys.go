package main

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/nats-io/nats.go"
)

// Process answers the questions that engines, operators and other replicas put to a participant.
type Process struct {
	connection      *nats.Conn
	barrier         *Barrier
	id, participant string
	commands        []string
}

type object = map[string]any

// answer subscribes to a subject of the namespace. An answer of nil leaves the question to another process.
func (p *Process) answer(subject string, respond func(question []byte) (object, error)) {
	must(p.connection.Subscribe(p.barrier.namespace+"."+subject, func(request *nats.Msg) {
		body, err := respond(request.Data)
		if err != nil {
			log.Print(err)
		} else if body != nil && request.Reply != "" {
			request.Respond(must(json.Marshal(body)))
		}
	}))
}

// AnswerSurveys lets a new owner check its log against the rows, and skald audit read them.
func (p *Process) AnswerSurveys() {
	p.answer("admin.survey.participants", func([]byte) (object, error) {
		return object{"id": p.id, "names": []string{p.participant}, "commands": p.commands, "actors": []any{}, "listsRows": true}, nil
	})
	p.answer("admin.survey.positions", func([]byte) (object, error) {
		positions, err := p.barrier.Positions()
		return object{"id": p.id, "positions": positions}, err
	})
	p.answer("admin.survey.rows", func(data []byte) (object, error) {
		var question struct {
			Process, Command, After string
			Keys                    []string
		}
		if err := json.Unmarshal(data, &question); err != nil || question.Process != p.id {
			return nil, err
		}
		rows, err := p.barrier.Rows(question.Command, question.Keys, question.After)
		if err != nil {
			return nil, err
		}
		_, prunedUpTo, err := p.barrier.Horizon()
		return object{"rows": rows, "prunedUpTo": prunedUpTo}, err
	})
}

// JoinReplicas fails if a replica that is serving has another database. It listens before it asks, so of two that start
// at the same moment at least one is refused.
func (p *Process) JoinReplicas() error {
	db, statements := p.barrier.db, p.barrier.sql
	subject := "replicas." + p.participant
	p.answer(subject, func(data []byte) (object, error) {
		var other struct{ ID, Probe string }
		if err := json.Unmarshal(data, &other); err != nil || other.ID == p.id {
			return nil, err
		}
		var madeAt int64
		err := db.QueryRow(statements["findProbe"], other.Probe).Scan(&madeAt)
		if errors.Is(err, sql.ErrNoRows) {
			return object{"id": p.id, "shared": false}, nil
		}
		return object{"id": p.id, "shared": true}, err
	})
	now := time.Now()
	if _, err := db.Exec(statements["addProbe"], p.id, now.UnixMilli()); err != nil {
		return err
	}
	defer db.Exec(statements["removeProbe"], p.id, now.AddDate(0, 0, -1).UnixMilli())
	greeting := must(json.Marshal(object{"id": p.id, "startedAt": now.UnixMilli(), "commands": p.commands, "probe": p.id}))
	reply, err := p.connection.Request(p.barrier.namespace+"."+subject, greeting, 2*time.Second)
	if errors.Is(err, nats.ErrNoResponders) || errors.Is(err, nats.ErrTimeout) {
		return nil
	} else if err != nil {
		return err
	}
	var other struct {
		ID     string
		Shared bool
	}
	if err = json.Unmarshal(reply.Data, &other); err == nil && !other.Shared {
		err = fmt.Errorf("%s is already served by %s, which has another database", p.participant, other.ID)
	}
	return err
}
