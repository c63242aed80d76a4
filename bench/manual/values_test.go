package manual

import (
	"context"
	"errors"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/apipb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/codec"
	"github.com/seawall-go/seawall/seawalltest"
)

type Customer struct{ Name string }

var errForbidden = errors.New("forbidden")

func queryAsCaller(context.Context, int, int64) (Customer, error) { return Customer{}, errForbidden }

func TestTenantExample(t *testing.T) {
	store := seawalltest.NewStore(t)
	type customerKey struct {
		Store int
		ID    int64
	}

	customers, err := seawall.New(seawall.Config[customerKey, Customer]{
		Name: "customer", TTL: time.Hour, Store: store,
		Load: func(ctx context.Context, key customerKey) (Customer, error) {
			customer, err := queryAsCaller(ctx, key.Store, key.ID) // with the credentials in ctx
			if errors.Is(err, errForbidden) {
				return customer, seawall.Unshared(err)
			}
			return customer, err
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer customers.Close()
	if _, err := customers.Get(t.Context(), customerKey{1, 7}); !errors.Is(err, errForbidden) {
		t.Errorf("got %v, want the loader's error", err)
	}
}

func TestProtobufCodecCarriesAOneof(t *testing.T) {
	message, err := structpb.NewStruct(map[string]any{"title": "Up", "cast": []any{"Carl", 78}})
	if err != nil {
		t.Fatal(err)
	}
	seawalltest.CheckCodec(t, seawall.Config[int, *structpb.Struct]{Codec: codec.Funcs[*structpb.Struct](proto.Marshal, proto.Unmarshal)}, message)
}

func TestProtobufIsCachedWithNoReport(t *testing.T) {
	message := &apipb.Api{Name: "shop", Methods: []*apipb.Method{{Name: "Rename", RequestStreaming: true}}}
	proto.Size(message) // which sets its bookkeeping
	for name, c := range map[string]seawall.Codec[*apipb.Api]{
		"protobuf": codec.Funcs[*apipb.Api](proto.Marshal, proto.Unmarshal), "default": nil,
	} {
		apis, err := seawall.New(seawall.Config[int, *apipb.Api]{
			Name: "api", TTL: time.Hour, Codec: c,
			Load:  func(context.Context, int) (*apipb.Api, error) { return message, nil },
			Hooks: seawall.Hooks{OnError: func(_ string, err error) { t.Errorf("%s: %v", name, err) }},
		})
		if err != nil {
			t.Fatal(err)
		}
		defer apis.Close()
		for _, want := range []seawall.Source{seawall.FromOrigin, seawall.FromStore} {
			if got, err := apis.Lookup(t.Context(), 1); err != nil || got.Source != want || !proto.Equal(got.Value, message) {
				t.Errorf("%s: got %+v, %v; want the message from %s", name, got, err, want)
			}
		}
	}
}
