# No push to main. Naming the branches that are permitted also refuses `refs/heads/main`, `HEAD:main`, and
# no branch at all, which a server takes for the default one.
package tollhouse.rules

deny contains "Push to a branch named agent/…, and open a pull request." if {
	input.tool.name == "push_files"
	not on_agent_branch
}

on_agent_branch if regex.match(`^agent(/[A-Za-z0-9][A-Za-z0-9_-]*)+$`, input.arguments.branch)
