package connect

import (
	"strings"
	"testing"

	"github.com/seawall-go/seawall/internal/testing/fuzztest"
)

// The input is what comes before and after a password, in its place in a URL. The URL is only parsed.
func FuzzRedisURLNeverShowsItsPassword(f *testing.F) {
	const password = "s3cr3tW0rd"
	seeds := []string{"redis|||host:6379/0?dial_timeout=1s", "rediss+sentinel|a%2F|#b|a:1,b:2/name/0", "redis+cluster|/|,c:3|[::1]:1,b:2?max_redirects=2"}
	fuzztest.Run(f, 10_000, seeds, func(t *testing.T, input string) {
		if strings.Contains(input, password) {
			return
		}
		_, _ = ParseRedis(input) // any text can be read
		fields := fuzztest.Fields(input, 4)
		if strings.ContainsAny(fields[0], ":/") {
			return
		}
		raw := fields[0] + "://user:" + fields[1] + password + fields[2] + "@" + fields[3]
		if r, err := ParseRedis(raw); err != nil && strings.Contains(err.Error(), password) || err == nil && strings.Contains(r.String(), password) {
			t.Fatalf("%q is shown as %v, %v", raw, r, err)
		}
	})
}
