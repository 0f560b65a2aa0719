"""What a trained run does: predict, score, compare, export and show."""
