"""What a finding is written as: tables, and an HTML report."""
