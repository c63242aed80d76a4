package rediskeys_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/internal/rediskeys"
	"github.com/seawall-go/seawall/internal/testing/fuzztest"
)

func FuzzNoticesNameTheKeyThatWasWritten(f *testing.F) {
	seeds := []string{"shop|42", "a:b|:", "c|", "\xff*|" + strings.Repeat("c:", 500), "shop|\x00\x09shop:c:42\x00\x06shop:d"}
	fuzztest.Run(f, 20_000, seeds, func(t *testing.T, input string) {
		fields := fuzztest.Fields(input, 2)
		space, key := rediskeys.Under(fields[0]), fields[1]
		if notices := slices.Collect(space.Notices(key)); 2*len(notices) > len(key) {
			t.Errorf("as a message, the key has %d notices", len(notices))
		}
		name := space.Entry("c", key)
		if cache, filter, source := space.Owner(name); cache != "c" || filter+source != "" {
			t.Errorf("%q belongs to %q, %q, %q", name, cache, filter, source)
		}
		if len(name) >= 1<<16 {
			return
		}
		message := string(rediskeys.AppendNotice(nil, name)) + string(space.ClearMessage("d"))
		if got := slices.Collect(space.Notices(message)); !slices.Equal(got, []rediskeys.Notice{{Cache: "c", Key: key}, {Cache: "d", Whole: true}}) {
			t.Errorf("got %+v", got)
		}
	})
}
