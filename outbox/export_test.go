package outbox

import "context"

const (
	BatchSize  = batchSize
	PassLength = passLength
)

// CheckTriggers is the part of Check that reads the catalogue.
func (o *Outbox) CheckTriggers(ctx context.Context) ([]Finding, error) {
	return o.db.checkTriggers(ctx)
}
