from coordinator import Coordinator, Saga

users, credit = set(), {}


def create_user(ctx):
    users.add(ctx["email"])


def grant_credit(ctx):
    return credit.setdefault(ctx["email"], 10)


def greet(ctx):
    print(f"Welcome, {ctx['email']}. You have {ctx.results['grant_credit']} credits.")


signup = (
    Saga("signup")
    .step(create_user, undo=lambda ctx: users.discard(ctx["email"]))
    .step(grant_credit, undo=lambda ctx: credit.pop(ctx["email"], None))
    .step(greet)
)

with Coordinator("sqlite:///sagas.db") as coordinator:
    print(coordinator.saga(signup, {"email": "new@example.com"}).state)
