package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"reflect"
)

// pgxModes holds values of pgx.QueryExecMode. As a statement's first argument,
// such a value selects how pgx sends the statement. The values come from
// reflection, because the library must not import a driver.
type pgxModes struct {
	// stateless sends a statement and its arguments together, and relies on
	// nothing that an earlier statement left in the session.
	stateless any
	// cached uses named prepared statements, which is faster. It is nil unless the
	// host chose that mode and no pooler is in between.
	cached any
}

// detectPgx returns the zero value if db's driver is not pgx v5, or wraps it.
func detectPgx(ctx context.Context, db *sql.DB) (modes pgxModes, err error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return pgxModes{}, err
	}
	defer conn.Close()
	var announcedPID reflect.Value
	err = conn.Raw(func(driverConn any) error {
		pgxConn := call(reflect.ValueOf(driverConn), "Conn")
		if config := reflect.Indirect(call(pgxConn, "Config")); config.Kind() == reflect.Struct {
			modes = modesFor(config.FieldByName("DefaultQueryExecMode"))
			announcedPID = call(call(pgxConn, "PgConn"), "PID")
		}
		return nil
	})
	if err != nil || modes.cached == nil {
		return modes, err
	}

	// At login, a pooler announces an invented process ID.
	var pid uint64
	err = conn.QueryRowContext(ctx, "SELECT pg_backend_pid()", modes.stateless).Scan(&pid)
	if !announcedPID.CanUint() || announcedPID.Uint() != pid {
		modes.cached = nil
	}
	return modes, err
}

// modesFor returns the modes to use, given the mode that the host configured.
func modesFor(configured reflect.Value) pgxModes {
	if !configured.CanInt() {
		return pgxModes{}
	}
	switch mode := configured.Interface(); fmt.Sprint(mode) {
	case "cache describe", "exec", "simple protocol":
		return pgxModes{stateless: mode}
	case "cache statement":
		if exec := execMode(configured.Type()); exec != nil {
			return pgxModes{stateless: exec, cached: mode}
		}
	case "describe exec":
		return pgxModes{stateless: execMode(configured.Type())}
	}
	return pgxModes{}
}

// execMode returns pgx.QueryExecModeExec, or nil if its value has changed.
func execMode(modeType reflect.Type) any {
	if mode := reflect.ValueOf(4).Convert(modeType).Interface(); fmt.Sprint(mode) == "exec" {
		return mode
	}
	return nil
}

// call calls a getter, and returns the zero Value if v has no such method.
func call(v reflect.Value, name string) reflect.Value {
	if !v.IsValid() {
		return v
	}
	method := v.MethodByName(name)
	if !method.IsValid() || method.Type().NumIn() != 0 || method.Type().NumOut() != 1 {
		return reflect.Value{}
	}
	return method.Call(nil)[0]
}
