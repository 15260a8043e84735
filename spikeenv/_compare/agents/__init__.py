"""`compare_agents`: encoders ranked by what agents score with them."""
