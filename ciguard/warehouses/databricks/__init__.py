"""databricks"""
