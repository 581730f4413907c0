"""Speed, measured beside the peers. `make bench` runs it all."""
