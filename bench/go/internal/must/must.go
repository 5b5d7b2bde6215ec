// Package must ends a contender's process at its first error.
package must

func Get[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
