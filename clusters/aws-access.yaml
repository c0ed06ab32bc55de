# What the nodes of cluster.yaml may do. Ray's default would give the head all of EC2 and S3, and
# the workers nothing. docs/clusters.md has the command. This file has not been run on AWS.
AWSTemplateFormatVersion: "2010-09-09"
Description: Instance profiles for a raybeam cluster

Parameters:
  Bucket:
    Type: String
    Description: The name of the results bucket

Resources:
  UseResults:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: s3:ListBucket
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:s3:::${Bucket}"}
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:s3:::${Bucket}/*"}

  ManageWorkers:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["ec2:Describe*", ec2:RunInstances]
            Resource: "*"
          - Effect: Allow
            Action: ec2:CreateTags
            Resource: "*"
            Condition: {StringEquals: {ec2:CreateAction: RunInstances}}
          - Effect: Allow
            Action: [ec2:CreateTags, ec2:TerminateInstances]
            Resource: "*"
            Condition: {"Null": {aws:ResourceTag/ray-cluster-name: "false"}}
          - Effect: Allow
            Action: ssm:GetParameters
            Resource: {"Fn::Sub": "arn:${AWS::Partition}:ssm:*::parameter/aws/service/deeplearning/*"}
          - Effect: Allow
            Action: iam:PassRole
            Resource: {"Fn::GetAtt": [WorkerRole, Arn]}
          - Effect: Allow  # for an account's first spot instance
            Action: iam:CreateServiceLinkedRole
            Resource: "*"
            Condition: {StringEquals: {iam:AWSServiceName: spot.amazonaws.com}}

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      ManagedPolicyArns: [{Ref: UseResults}, {Ref: ManageWorkers}]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      ManagedPolicyArns: [{Ref: UseResults}]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: raybeam-head, Roles: [{Ref: HeadRole}]}

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: raybeam-worker, Roles: [{Ref: WorkerRole}]}
