# Rules read this file as data.settings, after the name of its folder.
workspace: /srv/workspace
refund_limit: 5000
mail_domains: [example.com, example.org]
office: {zone: Europe/Berlin, opens: 9, closes: 17}
teams:
  billing: [support, finance]
  deploy: [platform]
