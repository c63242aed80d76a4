package drill

import (
	"time"

	"github.com/seawall-go/seawall"
)

// clientSettings says how long the instances wait for the store. Each drill has what serves plain
// cache-aside best in it.
type clientSettings int

const (
	// patientClients are for a store that does not fail: a busy machine must not be taken for an outage.
	patientClients clientSettings = iota
	// failFastClients give up on the store as soon as Seawall does by default, and do not retry.
	failFastClients
	// defaultClients leave every timeout and retry as go-redis and Seawall have it.
	defaultClients
)

const (
	shortStoreTimeout = 250 * time.Millisecond
	longStoreTimeout  = 10 * time.Second
)

// A fault is what happens to calls to the store.
type fault int

const (
	dead fault = iota // every call fails at once
	hung              // no call is answered
)

// A storeServer is the store that the instances of one trial share. It starts empty. It can fail only
// if its clients are not patientClients.
type storeServer interface {
	plainClient() keyValue
	seawallClient() (seawall.Store, error)
	fail(fault)
	// resume ends a fault, and answers the calls that are waiting.
	resume()
	// restart ends a fault, and breaks the connections first.
	restart()
	// close closes the clients, and removes every key that they wrote.
	close() error
}
