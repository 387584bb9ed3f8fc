// A change is a write, a delete, or a program that the catalogue does not know to be harmless.
// Outside the window only an agent in the group `sre` may make one, and only with approval.

@id("change-window")
@hint("Production changes run Monday to Thursday, 09:00 to 16:00 UTC. Reading works at any time.")
forbid (principal, action in [Action::"run", Action::"write", Action::"delete"], resource)
when { resource.labels.contains("prod") }
unless { action == Action::"run" && context.facts.known }
unless { context.now.weekday <= 4 && context.now.hour >= 9 && context.now.hour < 16 }
unless { principal.groups.contains("sre") && context.approved };
