"""Large networks on the AI Engines, from DDR to DDR."""
