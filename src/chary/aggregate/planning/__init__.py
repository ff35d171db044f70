"""From the guarantee that users ask for to the parameters that all parties pin."""
