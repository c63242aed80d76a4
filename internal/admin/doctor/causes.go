package doctor

import (
	"errors"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/admin/trial"
	"github.com/seawall-go/seawall/internal/store"
)

const fixRedisFirst = "Mend the findings about Redis, and run doctor again."

// The store keeps only the text of a server's error.
var (
	// Inside a script, each version of Redis has its own words for NOPERM.
	aclDenial    = regexp.MustCompile(`\bNOPERM\b|ACL failure in script|The user executing the script can't`)
	writeRefusal = regexp.MustCompile(`\b(OOM|MISCONF|NOREPLICAS|READONLY)\b`)
)

func deniedByACL(err error) bool { return err != nil && aclDenial.MatchString(err.Error()) }

func refusesWrites(err error) bool { return err != nil && writeRefusal.MatchString(err.Error()) }

// fromServer reports whether an error is the server's own answer to a request.
func fromServer(err error) bool {
	_, sent := errors.AsType[redis.Error](err)
	return sent || errors.Is(err, store.ErrRefused)
}

// fixFor returns the fix for an error of a trial.
func (d *diagnosis) fixFor(err error) string {
	switch {
	case deniedByACL(err):
		return d.aclFix()
	case refusesWrites(err):
		return "Remove the cause: free memory or raise maxmemory, mend the disk, or bring the replicas back. Until then nothing new is cached."
	case strings.Contains(err.Error(), "MOVED "):
		return "The server is part of a Cluster: start --redis with redis+cluster:// or rediss+cluster://."
	case fromServer(err):
		return "The server refuses this, whatever the user's rights. Ask the provider to allow it; docs/hosted.md says what works where."
	case errors.Is(err, store.ErrUnavailable) || errors.Is(err, store.ErrHistoryChanged):
		return "Run doctor again once Redis is steady, with a higher --timeout if it is far away."
	case errors.Is(err, trial.ErrWrongAnswer):
		return "Check that Redis is not evicting, and that no proxy in front of it caches or reroutes requests; see docs/hosted.md."
	}
	return "Mend any other finding about Redis. If there is none, docs/hosted.md says what works where."
}

// cause returns an error's text, without the words that every error of the store's has.
func cause(err error) string {
	return strings.NewReplacer(store.ErrUnavailable.Error()+": ", "", "seawall: ", "").Replace(err.Error())
}
