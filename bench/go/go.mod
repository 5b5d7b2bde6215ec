module peers

go 1.26.0

require (
	github.com/redis/rueidis v1.0.80
	github.com/redis/rueidis/rueidisaside v1.0.74
)

require golang.org/x/sys v0.50.0 // indirect
