package main

import (
	"database/sql"
	"log"
	"time"
)

// KeepPruning deletes the rows whose saga the engine has called ended twice, at least `keep` apart.
func (w *Witness) KeepPruning(command string, keep, every time.Duration) {
	for range time.Tick(every) {
		err := w.askAbout(command, 1, time.Now().Add(-keep).UnixMilli(), w.barrier.remove)
		if err == nil {
			err = w.askAbout(command, 0, 0, w.barrier.mark)
		}
		if err != nil {
			log.Print("rows are kept: ", err)
		}
	}
}

// askAbout asks about each row that was marked between two times, and acts on the word of the namespace that made it.
// It leaves rows without a position alone, since nothing tells whose they are.
func (w *Witness) askAbout(command string, from, upTo int64, act func(tx *sql.Tx, row RowSummary, ended bool, head Position) error) error {
	b := w.barrier
	for after := (RowSummary{EndedAt: from}); ; {
		page, err := b.appendRows(nil, "marked", command, b.namespace, after.EndedAt, after.Key, upTo, 500)
		if err != nil || len(page) == 0 {
			return err
		}
		after = page[len(page)-1]
		witnessed, err := b.Positions()
		if err != nil {
			return err
		}
		ids := map[string][]string{}
		for _, row := range page {
			if row.Position != nil {
				ids[row.Saga] = append(ids[row.Saga], row.ID)
			}
		}
		answers := map[string]EndedAnswer{}
		for saga := range ids {
			// A saga that no engine answers for keeps its rows, and must not keep the others'.
			if answer, err := w.askEnded(saga, ids[saga], witnessed); err != nil {
				log.Print("the rows of ", saga, " are kept: ", err)
			} else {
				answers[saga] = answer
			}
		}
		err = b.transaction(func(tx *sql.Tx) error {
			for _, row := range page {
				answer := answers[row.Saga]
				for _, head := range answer.Positions {
					if row.Position == nil || !head.sameLog(*row.Position) {
						continue
					}
					if err := act(tx, row, answer.hasEnded(row.ID), head); err != nil {
						return err
					}
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
}

// mark moves an ended saga's row to the log's head, since every attempt of that saga was sent before it.
func (b *Barrier) mark(tx *sql.Tx, row RowSummary, ended bool, head Position) (err error) {
	if ended {
		_, err = tx.Exec(b.sql["markEndedIn"], flat(time.Now().UnixMilli(), &head, row.Command, row.Key)...)
	}
	return
}

// remove raises the horizon as it deletes. One transaction does for SQLite, where no claim runs beside it.
// On PostgreSQL, commit the horizon first.
func (b *Barrier) remove(tx *sql.Tx, row RowSummary, ended bool, _ Position) (err error) {
	if !ended {
		// A restore has brought the saga back to life, and it needs its row.
		_, err = tx.Exec(b.sql["markEnded"], 0, row.Command, row.Key)
		return
	}
	at := row.Position
	if _, err = tx.Exec(b.sql["raiseHorizon"], flat(b.namespace, at, row.EndedAt)...); err != nil {
		return
	}
	if _, err = tx.Exec(b.sql["dateHorizon"], row.EndedAt, b.namespace, at.NamespaceID, at.Partition, row.EndedAt); err != nil {
		return
	}
	_, err = tx.Exec(b.sql["remove"], row.Command, row.Key)
	return
}
