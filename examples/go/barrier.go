package main

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"
)

// Command is what the engine sends.
type Command struct {
	Op, Key, Saga, ID, Step string
	Input                   json.RawMessage
	Position                *Position
	Ran                     bool
}

// Position is a point in the log of one partition. A log that lacks one which a row holds has lost something.
type Position struct {
	NamespaceID string `json:"namespaceId"`
	Partition   int64  `json:"partition"`
	Epoch       int64  `json:"epoch"`
	Seq         int64  `json:"seq"`
}

func (p Position) sameLog(other Position) bool {
	return p.NamespaceID == other.NamespaceID && p.Partition == other.Partition
}

func (p Position) before(other Position) bool {
	return p.sameLog(other) && (p.Epoch < other.Epoch || (p.Epoch == other.Epoch && p.Seq < other.Seq))
}

// positionColumns are the four columns of a position, which are all NULL if a row has none.
type positionColumns struct {
	namespaceID           sql.NullString
	partition, epoch, seq sql.NullInt64
}

func (c *positionColumns) position() *Position {
	if !c.namespaceID.Valid {
		return nil
	}
	return &Position{c.namespaceID.String, c.partition.Int64, c.epoch.Int64, c.seq.Int64}
}

// flat gives a statement its parameters, with four for each position.
func flat(values ...any) (parameters []any) {
	for _, value := range values {
		if p, isPosition := value.(*Position); !isPosition {
			parameters = append(parameters, value)
		} else if p == nil {
			parameters = append(parameters, nil, nil, nil, nil)
		} else {
			parameters = append(parameters, p.NamespaceID, p.Partition, p.Epoch, p.Seq)
		}
	}
	return
}

// Reply is what it gets back.
type Reply struct {
	Outcome string          `json:"outcome"`
	Output  json.RawMessage `json:"output,omitempty"`
	Code    string          `json:"code,omitempty"`
	Data    json.RawMessage `json:"data,omitempty"`
	Message string          `json:"message,omitempty"`
}

// Handler does a command's work inside the barrier's transaction. An error commits nothing, and the engine tries again.
type Handler struct {
	Run  func(tx *sql.Tx, input []byte) (Reply, error)
	Undo func(tx *sql.Tx, input []byte) error
}

// Barrier lets each command's effect land at most once, whatever the order and the number of its messages.
type Barrier struct {
	db        *sql.DB
	namespace string
	sql       map[string]string
}

// OpenBarrier reads the statements of barrier.sql, and makes or upgrades the barrier's tables.
func OpenBarrier(db *sql.DB, namespace, sqlFile string) (*Barrier, error) {
	text, err := os.ReadFile(sqlFile)
	if err != nil {
		return nil, err
	}
	b := &Barrier{db, namespace, map[string]string{}}
	for _, found := range regexp.MustCompile(`(?m)^-- name: (\w+).*\n(?:--.*\n)*((?:.+\n)+)`).FindAllStringSubmatch(string(text), -1) {
		b.sql[found[1]] = strings.TrimSpace(found[2])
	}
	return b, b.transaction(func(tx *sql.Tx) error {
		if _, err := tx.Exec(b.sql["createFormats"]); err != nil {
			return err
		}
		var format int
		err := tx.QueryRow(b.sql["findFormat"], "barrier").Scan(&format)
		switch {
		case errors.Is(err, sql.ErrNoRows):
			if _, err = tx.Exec(b.sql["createTable"] + b.sql["createIndex"] + b.sql["upgrade"]); err == nil {
				_, err = tx.Exec(b.sql["recordFormat"])
			}
		case err == nil && format == 1:
			if _, err = tx.Exec(b.sql["upgrade"]); err == nil {
				_, err = tx.Exec(b.sql["raiseFormat"])
			}
		case err == nil && format == 2:
			_, err = tx.Exec(b.sql["raiseFormat"])
		case err == nil && format != 3:
			err = fmt.Errorf("the barrier has format %d, and this program knows only format 3", format)
		}
		return err
	})
}

// Handle answers one message of the command `name`. It returns only after the commit.
func (b *Barrier) Handle(name string, handler Handler, witness *Witness, body []byte) (reply Reply) {
	var command Command
	err := json.Unmarshal(body, &command)
	if err == nil && (command.Key == "" || (command.Op != "run" && command.Op != "undo" && command.Op != "settle")) {
		err = errors.New("a command needs a key, and an op of run, undo or settle")
	}
	if err == nil {
		err = witness.Admit(command)
	}
	if err == nil {
		err = b.transaction(func(tx *sql.Tx) (err error) {
			reply, err = b.decide(tx, name, handler, command)
			return err
		})
	}
	if err != nil {
		return Reply{Outcome: "retry", Message: err.Error()}
	}
	if command.Op == "undo" {
		return Reply{Outcome: "done"}
	}
	return reply
}

// decide moves the key's row on, and returns what a run or a settle is to be told.
func (b *Barrier) decide(tx *sql.Tx, name string, handler Handler, c Command) (verdict Reply, err error) {
	if _, err = tx.Exec(b.sql["claim"], flat(name, c.Key, b.namespace, c.Saga, c.ID, c.Step, string(c.Input), time.Now().UnixMilli(), c.Position, b.namespace, c.Position)...); err != nil {
		return
	}
	var state string
	var input, stored []byte
	var unused any
	var at positionColumns
	err = tx.QueryRow(b.sql["find"], name, c.Key).Scan(&unused, &unused, &unused, &unused, &state, &input, &stored, &unused, &unused, &unused, &at.namespaceID, &at.partition, &at.epoch, &at.seq)
	if errors.Is(err, sql.ErrNoRows) {
		err = errors.New("this attempt is older than rows that have been pruned, so it may be a repeat")
	}
	if err != nil {
		return
	}
	position := at.position()
	if c.Position != nil && (position == nil || !c.Position.before(*position)) {
		position = c.Position
	}
	fenced := Reply{Outcome: "fenced"}
	switch {
	case c.Op == "undo" && c.Ran && state != "done" && state != "undone":
		// A fence would call an effect undone that still stands somewhere.
		err = fmt.Errorf("the journal has %s as done, and this database does not, so nothing was undone", name)
	case state == "claimed":
		// An undo or a settle that comes first fences the key, so that the run can never happen.
		if verdict = fenced; c.Op == "run" {
			if verdict, err = b.run(tx, handler, input); err != nil {
				return
			}
		}
		if stored, err = json.Marshal(verdict); err == nil {
			_, err = tx.Exec(b.sql["update"], flat(verdict.Outcome, string(stored), nil, nil, position, name, c.Key, state)...)
		}
	case state == "done" && c.Op == "undo":
		if err = handler.Undo(tx, input); err == nil {
			_, err = tx.Exec(b.sql["update"], flat("undone", string(stored), nil, nil, position, name, c.Key, state)...)
		}
	case state == "undone":
		verdict = fenced
	default:
		err = json.Unmarshal(stored, &verdict)
	}
	return
}

func (b *Barrier) run(tx *sql.Tx, handler Handler, input []byte) (verdict Reply, err error) {
	if _, err = tx.Exec(b.sql["savepoint"]); err != nil {
		return
	}
	if verdict, err = handler.Run(tx, input); err == nil && verdict.Outcome == "rejected" {
		_, err = tx.Exec(b.sql["rollBack"])
	}
	return
}

func (b *Barrier) transaction(work func(*sql.Tx) error) error {
	tx, err := b.db.Begin()
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}
