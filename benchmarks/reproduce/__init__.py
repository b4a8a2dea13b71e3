"""Both papers' experiments, through efface's public interface. `make reproduce` runs them."""
