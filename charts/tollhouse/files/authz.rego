# Whoever reaches the socket may ask Tollhouse's questions, and change nothing.
package system.authz

default allow := false

allow if {
	input.method == "POST"
	array.slice(input.path, 0, 3) == ["v1", "data", "tollhouse"]
}
