Name: order
Comment: Take the stock, then the money
StartState: ReduceStock
States:
  ReduceStock:
    Type: ServiceTask
    ServiceName: stock
    ServiceMethod: reduce
    Input:
      - $.[_business_key_]
      - $.[count]
    CompensateState: RestoreStock
    Next: IsFree
  IsFree:
    Type: Choice
    Choices:
      - Expression: "[price] == 0"
        Next: Done
    Default: Charge
  Charge:
    Type: ServiceTask
    ServiceName: wallet
    ServiceMethod: charge
    Input:
      - $.[_business_key_]
      - $.[price] * [count]
    Output:
      balance: $.#root
    CompensateState: Refund
    Catch:
      - Exceptions: [NoFunds]
        Next: Compensate
    Next: Done
  RestoreStock:
    Type: ServiceTask
    ServiceName: stock
    ServiceMethod: restore
    Input:
      - $.[_business_key_]
  Refund:
    Type: ServiceTask
    ServiceName: wallet
    ServiceMethod: refund
    Input:
      - $.[_business_key_]
  Compensate:
    Type: CompensationTrigger
    Next: Declined
  Declined:
    Type: Fail
    ErrorCode: DECLINED
  Done:
    Type: Succeed
