"""The endpoint that a black-box CLI talks to.

Every request is read into the stored form and sent on as a native agent's would be, also when the protocols
match. So the record is what the model was sent, by construction.
"""
