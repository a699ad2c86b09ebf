# Recipient domains. Each recipient is one plain address, so that no server can read a second one into it.
package tollhouse.rules

deny contains sprintf("Give `%s` as plain addresses at %s.", [field, concat(" or ", data.settings.mail_domains)]) if {
	input.tool.name == "send_email"
	some field in ["to", "cc", "bcc"]
	not all_at_our_domains(object.get(input.arguments, field, []))
}

all_at_our_domains(address) if at_our_domain(address)

all_at_our_domains(addresses) if {
	is_array(addresses)
	every address in addresses {
		at_our_domain(address)
	}
}

at_our_domain(address) if {
	is_string(address)
	regex.match(`^[A-Za-z0-9._+-]+@[A-Za-z0-9.-]+$`, address)
	lower(split(address, "@")[1]) in data.settings.mail_domains
}
