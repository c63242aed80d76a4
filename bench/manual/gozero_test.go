//go:build gozero

package manual

import (
	"context"
	"fmt"

	"github.com/zeromicro/go-zero/core/stores/sqlc"
	"github.com/zeromicro/go-zero/core/stores/sqlx"
)

var (
	_            = withGoZero
	_ sqlSession = sqlx.SqlConn(nil)
)

func withGoZero(ctx context.Context, cached sqlc.CachedConn, id int64) (product Product, err error) {
	err = cached.QueryRowCtx(ctx, &product, fmt.Sprint("product:", id), func(ctx context.Context, conn sqlx.SqlConn, v any) error {
		return conn.QueryRowCtx(ctx, v, "SELECT id, name FROM products WHERE id = ?", id)
	})
	return product, err
}
