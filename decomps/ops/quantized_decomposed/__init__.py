"""The ops that PT2E quantisation puts into a graph."""
