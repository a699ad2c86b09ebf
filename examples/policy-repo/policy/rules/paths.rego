# Paths inside a folder. This reads the path's text: a link inside the folder can still lead out of it.
package tollhouse.rules

deny contains sprintf("Give `%s` as an absolute path inside %s.", [name, data.settings.workspace]) if {
	input.upstream == "files"
	some name in ["path", "source", "destination"]
	name in object.keys(input.arguments)
	not in_workspace(input.arguments[name])
}

deny contains sprintf("Give `paths` as a list of absolute paths inside %s.", [data.settings.workspace]) if {
	input.upstream == "files"
	"paths" in object.keys(input.arguments)
	not all_in_workspace(input.arguments.paths)
}

in_workspace(path) if {
	is_string(path)
	startswith(concat("", [path, "/"]), concat("", [data.settings.workspace, "/"]))
	not ".." in split(path, "/")
	regex.match(`^[^\\\x00-\x1f]*$`, path)
}

all_in_workspace(paths) if {
	is_array(paths)
	every path in paths {
		in_workspace(path)
	}
}
