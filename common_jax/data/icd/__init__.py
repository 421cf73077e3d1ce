"""Diagnosis codes: their descriptions, and their normal form in ICD-9."""
