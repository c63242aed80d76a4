package bench

import (
	"context"
	"encoding/json"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
)

func openRueidis(multiplex int) func(setup) (*instance, error) {
	return func(s setup) (*instance, error) {
		options := rueidis.ClientOption{
			InitAddress: []string{s.addr}, ForceSingleClient: true, PipelineMultiplex: multiplex,
			DisableCache: !s.local, DisableRetry: s.timeout != 0, ConnWriteTimeout: s.timeout,
		}
		options.Dialer.Timeout = s.timeout
		client, err := rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: options})
		if err != nil {
			return nil, err
		}
		return &instance{
			get: func(ctx context.Context, id int64) (value product, _ error) {
				text, err := client.Get(ctx, ttl, s.key(id), func(context.Context, string) (string, error) {
					loaded, err := s.origin.load(id)
					if err != nil {
						return "", err
					}
					data, err := json.Marshal(loaded)
					return rueidis.BinaryString(data), err
				})
				if err == nil {
					value, err = s.decode([]byte(text))
				}
				return value, err
			},
			invalidate: func(ctx context.Context, id int64) error { return client.Del(ctx, s.key(id)) },
			close:      client.Close,
		}, nil
	}
}
