"""The `Policy` interface, the code that calls a policy, and the policies that ship."""
