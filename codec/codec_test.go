package codec_test

import (
	"bytes"
	"encoding/xml"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/codec"
	"github.com/seawall-go/seawall/internal/value"
	"github.com/seawall-go/seawall/seawalltest"
)

type film struct {
	Title string
	Year  int
}

func carries[V any](t *testing.T, c seawall.Codec[V], v V) []byte {
	t.Helper()
	seawalltest.CheckCodec(t, seawall.Config[int, V]{Codec: c}, v)
	data, err := c.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestRawStoresTheBytesAndKeepsNone(t *testing.T) {
	if data := carries(t, codec.Raw[string](), "caf\xe9"); string(data) != "caf\xe9" {
		t.Errorf("stored %q", data)
	}
	stored := []byte("abc")
	got, _ := codec.Raw[[]byte]().Unmarshal(stored)
	if clear(got); !bytes.Equal(stored, []byte("abc")) {
		t.Error("the value shares the store's bytes")
	}
}

func TestFuncsTakeALibrarysOwnPair(t *testing.T) {
	carries(t, codec.Funcs[film](xml.Marshal, xml.Unmarshal), film{"Up", 2009})
	carries(t, codec.Funcs[*film](xml.Marshal, xml.Unmarshal), &film{"Up", 2009})

	defer func() {
		if text, _ := recover().(string); !strings.Contains(text, "film") {
			t.Errorf("functions for another type gave %q", text)
		}
	}()
	codec.Funcs[film](func(error) ([]byte, error) { return nil, nil }, func([]byte, error) error { return nil })
}

func TestCompressedLimitsTheSizeBothWays(t *testing.T) {
	text := strings.Repeat("seawall ", 1000)
	data := carries(t, codec.Compressed(codec.Raw[string](), len(text)), text)
	if len(data) > len(text)/10 {
		t.Errorf("%d bytes became %d", len(text), len(data))
	}
	small := codec.Compressed(codec.Raw[string](), len(text)-1)
	_, marshalErr := small.Marshal(text)
	_, unmarshalErr := small.Unmarshal(data)
	if !errors.Is(marshalErr, seawall.ErrValueTooLarge) || !errors.Is(unmarshalErr, seawall.ErrValueTooLarge) {
		t.Errorf("got %v and %v", marshalErr, unmarshalErr)
	}
}

func TestEachFormatHasItsOwnSchema(t *testing.T) {
	names := map[value.Name]reflect.Type{}
	for _, c := range []seawall.Codec[string]{
		codec.JSON[string](), codec.Binary[string](), codec.Raw[string](), codec.Funcs[string](xml.Marshal, xml.Unmarshal),
		codec.Compressed(codec.JSON[string](), 1), codec.Compressed(codec.Raw[string](), 1),
	} {
		name := value.NameOf[string](c)
		if other, taken := names[name]; taken {
			t.Errorf("%v and %T are both %q", other, c, name)
		}
		names[name] = reflect.TypeOf(c)
	}
}
