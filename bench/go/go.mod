module peers

go 1.27.0

require (
	github.com/redis/rueidis v1.0.80
	github.com/redis/rueidis/rueidisaside v1.0.74
)

require golang.org/x/sys v0.51.0 // indirect
