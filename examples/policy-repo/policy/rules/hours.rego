# Business hours. input.time, unlike the clock, is the same in a test and in the record.
package tollhouse.rules

deny contains "Services are restarted only on weekdays, in office hours." if {
	input.tool.name == "restart_service"
	not in_office_hours
}

in_office_hours if {
	local := [time.parse_rfc3339_ns(input.time), data.settings.office.zone]
	time.weekday(local) in {"Monday", "Tuesday", "Wednesday", "Thursday", "Friday"}
	[hour, _, _] := time.clock(local)
	hour >= data.settings.office.opens
	hour < data.settings.office.closes
}
