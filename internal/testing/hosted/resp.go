package hosted

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// A frame is one value of RESP2 or RESP3.
type frame struct {
	raw   string
	text  string // of a scalar
	items []frame
}

func (f frame) failed() bool { return f.raw[0] == '-' }

func readFrame(r *bufio.Reader) (frame, error) {
	line, err := r.ReadString('\n')
	if err != nil {
		return frame{}, err
	}
	if len(line) < 3 {
		return frame{}, fmt.Errorf("hosted: %q is not RESP", line)
	}
	f := frame{raw: line, text: line[1 : len(line)-2]}
	size, _ := strconv.Atoi(f.text)
	switch line[0] {
	case '$', '=':
		if size >= 0 {
			body := make([]byte, size+2)
			_, err = io.ReadFull(r, body)
			f.raw += string(body)
			f.text = f.raw[len(line) : len(line)+size]
		}
	case '%':
		size *= 2
		fallthrough
	case '*', '~', '>':
		f.items = make([]frame, max(size, 0))
		for i := 0; i < size && err == nil; i++ {
			f.items[i], err = readFrame(r)
		}
		f.raw += joined(f.items)
	}
	return f, err
}

func joined(items []frame) string {
	var all strings.Builder
	for _, item := range items {
		all.WriteString(item.raw)
	}
	return all.String()
}

func failure(text string) frame { return frame{raw: "-" + text + "\r\n", text: text} }
func integer(n int) frame       { return frame{raw: ":" + strconv.Itoa(n) + "\r\n"} }

func bulk(text string) frame {
	return frame{raw: "$" + strconv.Itoa(len(text)) + "\r\n" + text + "\r\n", text: text}
}

func array(items ...frame) frame {
	return frame{raw: "*" + strconv.Itoa(len(items)) + "\r\n" + joined(items), items: items}
}

func bulks(texts ...string) frame {
	items := make([]frame, len(texts))
	for i, text := range texts {
		items[i] = bulk(text)
	}
	return array(items...)
}
