"""The report: its data, and its forms as text, JSON, JUnit and reproducer."""
