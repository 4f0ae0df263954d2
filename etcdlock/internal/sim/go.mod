// The simulation needs the root's internal rules, which etcdlock itself may not import.
module github.com/keylock/keylock/etcdlock/internal/sim

go 1.26.0

require (
	github.com/google/btree v1.1.3
	github.com/keylock/keylock v0.0.0-00010101000000-000000000000
	github.com/keylock/keylock/etcdlock v0.0.0-00010101000000-000000000000
	github.com/stretchr/testify v1.12.1
)

require go.yaml.in/yaml/v3 v3.0.5 // indirect

replace github.com/keylock/keylock => ../../../

replace github.com/keylock/keylock/etcdlock => ../../
