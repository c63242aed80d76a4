package bench

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/codec"
)

const (
	nameStandardJSON = "encoding/json"
	nameDefaultCodec = "the default"
)

// codecs times the decoding of one value, which is what a hit pays for, on one goroutine and with no Redis.
func (r *run) codecs() {
	type entrant struct {
		name  string
		codec seawall.Codec[product]
	}
	entrants := []entrant{
		{nameStandardJSON, codec.Funcs[product](json.Marshal, json.Unmarshal)},
		{nameDefaultCodec, codec.JSON[product]()},
		{"codec.Binary", codec.Binary[product]()},
		{"codec.Compressed, of JSON", codec.Compressed(codec.JSON[product](), 1<<20)},
	}
	want := productAt(firstID, 1)
	sizes, nanoseconds := make([]int, len(entrants)), make([][]float64, len(entrants))
	for range r.rounds {
		for i, e := range entrants {
			data, err := e.codec.Marshal(want)
			r.must(e.name, err)
			began, calls := time.Now(), 0
			for ; calls%256 != 0 || time.Since(began) < r.duration; calls++ {
				if got, err := e.codec.Unmarshal(data); err != nil || got != want {
					r.must(e.name, fmt.Errorf("decoded %+v, with the error %w", got, err))
				}
			}
			sizes[i], nanoseconds[i] = len(data), append(nanoseconds[i], float64(time.Since(began))/float64(calls))
		}
	}
	t := table{title: "Decoding one value", header: []string{"codec", "bytes", "ns"}}
	for i, e := range entrants {
		slices.Sort(nanoseconds[i])
		median := nanoseconds[i][r.rounds/2]
		r.figures[figure{r.row, e.name, measureP50}] = median
		t.add(e.name, fmt.Sprint(sizes[i]), fmt.Sprintf("%.0f", median))
	}
	r.add(t)
}
