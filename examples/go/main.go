// The inventory of the checkout in app.ts, as a participant in Go.
package main

import (
	"database/sql"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"strings"
	"time"

	_ "github.com/mattn/go-sqlite3"
	"github.com/nats-io/nats.go"
)

const schema = `
	CREATE TABLE IF NOT EXISTS stock (title TEXT PRIMARY KEY, copies INTEGER NOT NULL, cents INTEGER NOT NULL);
	INSERT OR IGNORE INTO stock VALUES ('Dune', 3, 3000), ('Middlemarch', 5, 4500)`

type order struct {
	Books []struct {
		Title    string
		Quantity int
	}
}

func reserve(tx *sql.Tx, input []byte) (Reply, error) {
	var wanted order
	if err := json.Unmarshal(input, &wanted); err != nil {
		return Reply{}, err
	}
	total := 0
	for _, line := range wanted.Books {
		if line.Quantity < 1 {
			return Reply{}, errors.New("a quantity must be 1 or more")
		}
		var cents int
		const take = "UPDATE stock SET copies = copies - ?1 WHERE title = ?2 AND copies >= ?1 RETURNING cents"
		if err := tx.QueryRow(take, line.Quantity, line.Title).Scan(&cents); errors.Is(err, sql.ErrNoRows) {
			// The barrier rolls the earlier lines back.
			data, err := json.Marshal(map[string]string{"title": line.Title})
			return Reply{Outcome: "rejected", Code: "outOfStock", Data: data}, err
		} else if err != nil {
			return Reply{}, err
		}
		total += cents * line.Quantity
	}
	output, err := json.Marshal(map[string]int{"totalCents": total})
	return Reply{Outcome: "done", Output: output}, err
}

func putBack(tx *sql.Tx, input []byte) error {
	var taken order
	if err := json.Unmarshal(input, &taken); err != nil {
		return err
	}
	for _, line := range taken.Books {
		if _, err := tx.Exec("UPDATE stock SET copies = copies + ? WHERE title = ?", line.Quantity, line.Title); err != nil {
			return err
		}
	}
	return nil
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	server := flag.String("server", nats.DefaultURL, "the NATS server")
	namespace := flag.String("namespace", "skald", "the first token of every subject")
	file := flag.String("db", "inventory.db", "the SQLite database")
	sqlFile := flag.String("sql", "protocol/barrier.sql", "the barrier's SQL")
	keepRows := flag.Duration("keep-rows", 30*24*time.Hour, "how long a row is kept after its saga has ended")
	pruneEvery := flag.Duration("prune-every", 10*time.Minute, "the pause between passes of pruning")
	flag.Parse()

	db := must(sql.Open("sqlite3", *file+"?_txlock=immediate&_journal_mode=WAL&_synchronous=FULL&_busy_timeout=5000"))
	must(db.Exec(schema))
	barrier := must(OpenBarrier(db, *namespace, *sqlFile))

	connection := must(nats.Connect(*server, nats.MaxReconnects(-1)))
	id := "go-" + strings.TrimPrefix(nats.NewInbox(), nats.InboxPrefix)
	process := &Process{connection, barrier, id, "inventory", []string{"inventory.reserve"}}
	must(0, process.JoinReplicas())
	process.AnswerSurveys()
	witness := &Witness{connection: connection, barrier: barrier, trusted: map[int64]Position{}}
	must(connection.QueueSubscribe(*namespace+".cmd.inventory.reserve", "inventory", func(request *nats.Msg) {
		reply := barrier.Handle("inventory.reserve", Handler{reserve, putBack}, witness, request.Data)
		// If this is lost, the engine asks again and the row answers.
		if err := request.Respond(must(json.Marshal(reply))); err != nil {
			log.Print(err)
		}
	}))
	must(0, connection.Flush())
	log.Print("serving inventory.reserve")
	witness.KeepPruning("inventory.reserve", *keepRows, *pruneEvery)
}
