# Four ranks as a Kubernetes indexed Job. NOT RUN on a real cluster: see docs/clusters.md for what was checked.
#
#   kubectl create secret generic dfrun-token --from-literal=token="$(openssl rand -hex 16)"
#   kubectl apply -f job.yaml
#   kubectl logs -f -l job-name=train,batch.kubernetes.io/job-completion-index=0
#
# It needs the image of Dockerfile, and a ReadWriteMany claim `work` that holds model.yaml and its data.
apiVersion: v1
kind: Service
metadata:
  name: train-ranks
spec:
  clusterIP: None # headless: it only gives the pods names
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4 # these two and DFRUN_RANKS must agree
  parallelism: 4
  backoffLimit: 20 # a lost pod fails all four, so this allows five restarts
  podFailurePolicy:
    rules:
      - action: FailJob # another attempt would end the same way
        onExitCodes: {containerName: dfrun, operator: In, values: [1, 2, 3, 5]}
  template:
    spec:
      subdomain: train-ranks
      restartPolicy: Never
      terminationGracePeriodSeconds: 120 # for the checkpoint
      containers:
        - name: dfrun
          image: dfrun:0.1.0 # with your registry before it
          workingDir: /work
          args: [train, model.yaml, --out, runs/train, --resume, --peer-wait, 15m]
          env:
            - {name: DFRUN_RANKS, value: "4"}
            - name: DFRUN_TOKEN
              valueFrom:
                secretKeyRef: {name: dfrun-token, key: token}
          resources:
            limits: {cpu: "8", memory: 16Gi} # dfrun starts a thread for each core of this limit
          volumeMounts:
            - {name: work, mountPath: /work}
      volumes:
        - name: work
          persistentVolumeClaim: {claimName: work}
