package main

import (
	"database/sql"
	"errors"
)

// RowSummary is a row without its payloads, as skald audit reads it.
type RowSummary struct {
	Command       string    `json:"command"`
	Key           string    `json:"key"`
	Saga          string    `json:"saga"`
	ID            string    `json:"id"`
	Step          string    `json:"step"`
	State         string    `json:"state"`
	StartedAt     int64     `json:"startedAt"`
	UndoStartedAt *int64    `json:"undoStartedAt,omitempty"`
	EndedAt       int64     `json:"endedAt"`
	Position      *Position `json:"position,omitempty"`
}

// Positions returns the newest position of each log among the rows, and among those that were pruned.
func (b *Barrier) Positions() ([]Position, error) {
	positions := []Position{}
	row := b.db.QueryRow(b.sql["lastPosition"], b.namespace)
	for {
		var p Position
		if err := row.Scan(&p.NamespaceID, &p.Partition, &p.Epoch, &p.Seq); errors.Is(err, sql.ErrNoRows) {
			// Read last, since a row that is pruned meanwhile moves to the horizon.
			horizon, _, err := b.Horizon()
			return append(positions, horizon...), err
		} else if err != nil {
			return nil, err
		}
		positions = append(positions, p)
		row = b.db.QueryRow(b.sql["previousPosition"], b.namespace, p.NamespaceID, p.Partition)
	}
}

// Horizon returns the newest position of each log among the pruned rows, and when the last of those was marked.
func (b *Barrier) Horizon() (positions []Position, prunedUpTo int64, err error) {
	found, err := b.db.Query(b.sql["findHorizon"], b.namespace)
	if err != nil {
		return
	}
	defer found.Close()
	for found.Next() {
		var p Position
		var endedAt int64
		if err = found.Scan(&p.NamespaceID, &p.Partition, &p.Epoch, &p.Seq, &endedAt); err != nil {
			return
		}
		if positions = append(positions, p); endedAt > prunedUpTo {
			prunedUpTo = endedAt
		}
	}
	return positions, prunedUpTo, found.Err()
}

// Rows returns the rows of some keys, or without keys the page after a key.
func (b *Barrier) Rows(command string, keys []string, after string) (rows []RowSummary, err error) {
	rows = []RowSummary{}
	if keys == nil {
		return b.appendRows(rows, "page", command, after, b.namespace, 500)
	}
	for _, key := range keys {
		if rows, err = b.appendRows(rows, "findMany", command, key); err != nil {
			return
		}
	}
	return
}

func (b *Barrier) appendRows(rows []RowSummary, statement string, parameters ...any) ([]RowSummary, error) {
	found, err := b.db.Query(b.sql[statement], parameters...)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	for found.Next() {
		var r RowSummary
		var namespace string
		var at positionColumns
		if err := found.Scan(&r.Command, &r.Key, &namespace, &r.Saga, &r.ID, &r.Step, &r.State, &r.StartedAt, &r.UndoStartedAt, &r.EndedAt, &at.namespaceID, &at.partition, &at.epoch, &at.seq); err != nil {
			return nil, err
		}
		if r.Position = at.position(); namespace == b.namespace {
			rows = append(rows, r)
		}
	}
	return rows, found.Err()
}
