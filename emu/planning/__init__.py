"""From a request to a priced schedule, and from that to a predicted result."""
