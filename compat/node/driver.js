// Drives kafkajs. docs/compatibility.md describes the protocol that it speaks.

const { randomUUID } = require('node:crypto');
const { once } = require('node:events');
const readline = require('node:readline');
const { setTimeout: sleep } = require('node:timers/promises');
const { CompressionTypes, ConfigResourceTypes, Kafka, Partitioners, logLevel } = require('kafkajs');

const kafka = new Kafka({
  brokers: process.argv[2].split(','),
  // The default of one second is too short for a busy test machine.
  connectionTimeout: 30000,
  retry: { retries: 10, initialRetryTime: 100 },
  logLevel: logLevel.INFO,
  // The default logger writes to stdout, which belongs to the protocol.
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
});

function emit(event, fields) {
  console.log(JSON.stringify({ event, ...fields }));
}

function emitRecord(partition, message) {
  const record = {
    partition,
    offset: Number(message.offset),
    timestamp: Number(message.timestamp),
    key: message.key?.toString() ?? null,
    value: message.value?.toString() ?? null,
    headers: Object.entries(message.headers).map(([name, content]) => [name, content.toString()]),
  };
  emit('record', { record });
}

async function connected(client, use) {
  await client.connect();
  try {
    return await use(client);
  } finally {
    await client.disconnect();
  }
}

/** Rejects when the consumer gives up. */
function crash(consumer) {
  return new Promise((_, reject) => {
    consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || reject(payload.error));
  });
}

function produce({ topic, codec, acks, idempotent, records }) {
  const options = { idempotent, createPartitioner: Partitioners.DefaultPartitioner };
  return connected(kafka.producer(options), async (producer) => {
    const replies = await producer.send({
      topic,
      acks: acks === 'all' ? -1 : Number(acks),
      compression: { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[codec],
      messages: records.map((record) => ({ ...record, headers: Object.fromEntries(record.headers) })),
    });
    // kafkajs reports one offset for each batch, and none for acks=0.
    const next = new Map(replies.map((reply) => [reply.partition, Number(reply.baseOffset)]));
    records.forEach(({ partition }, index) => {
      const offset = next.get(partition) ?? -1;
      if (offset >= 0) next.set(partition, offset + 1);
      emit('acked', { index, partition, offset });
    });
  });
}

// kafkajs cannot read without a group, so this joins one of its own.
function read({ topic, partition, offset, count }) {
  return connected(kafka.consumer({ groupId: randomUUID(), maxWaitTimeInMs: 200 }), async (consumer) => {
    await consumer.subscribe({ topics: [topic] });
    let left = count;
    const finished = new Promise((resolve, reject) => {
      const eachMessage = async (got) => {
        if (got.partition !== partition || left === 0) return;
        emitRecord(partition, got.message);
        if (--left === 0) resolve();
      };
      consumer.run({ autoCommit: false, eachMessage }).catch(reject);
      consumer.seek({ topic, partition, offset: String(offset) });
    });
    await Promise.race([finished, crash(consumer)]);
  });
}

function consume({ topic, group, reset, commit, limit, session_ms: sessionTimeout, work_ms: workMs }) {
  const closed = once(process.stdin, 'end');
  const options = { groupId: group, sessionTimeout, heartbeatInterval: 300, maxWaitTimeInMs: 200 };
  return connected(kafka.consumer(options), async (consumer) => {
    let owned = [];
    consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
      emit('revoked', { partitions: owned });
      owned = payload.memberAssignment[topic] ?? [];
      emit('assigned', { partitions: owned });
    });
    await consumer.subscribe({ topics: [topic], fromBeginning: reset === 'earliest' });

    let seen = 0;
    const eachMessage = async ({ partition, message, pause }) => {
      emitRecord(partition, message);
      if (workMs > 0) await sleep(workMs);
      if (commit === 'sync') {
        await consumer.commitOffsets([{ topic, partition, offset: String(Number(message.offset) + 1) }]);
      }
      if (++seen === limit) pause();
    };
    const running = consumer.run({ autoCommit: commit === 'auto', autoCommitInterval: 200, eachMessage });
    await Promise.race([running.then(() => closed), crash(consumer)]);
  });
}

const foundOffset = (offset) => (Number(offset) < 0 ? null : Number(offset));
const pick = (entries, partition) => entries.find((entry) => entry.partition === partition);

const adminOperations = {
  async offset_range(admin, { topic, partition }) {
    const { low, high } = pick(await admin.fetchTopicOffsets(topic), partition);
    return [Number(low), Number(high)];
  },
  async offset_at(admin, { topic, partition, time }) {
    const { offset } = pick(await admin.fetchTopicOffsetsByTimestamp(topic, time), partition);
    // kafkajs turns "no such record" into the end offset.
    return offset === pick(await admin.fetchTopicOffsets(topic), partition).high ? null : Number(offset);
  },
  async create_topic(admin, { topic, partitions, configs }) {
    const configEntries = Object.entries(configs).map(([name, value]) => ({ name, value }));
    const topics = [{ topic, numPartitions: partitions, configEntries }];
    // Its wait for leaders fails if the topic has not reached the metadata yet.
    if (!(await admin.createTopics({ topics, waitForLeaders: false }))) throw new Error('the topic already exists');
  },
  list_topics: (admin) => admin.listTopics(),
  async count_partitions(admin, { topic }) {
    return (await admin.fetchTopicMetadata({ topics: [topic] })).topics[0].partitions.length;
  },
  grow_topic: (admin, { topic, partitions }) => admin.createPartitions({ topicPartitions: [{ topic, count: partitions }] }),
  delete_topic: (admin, { topic }) => admin.deleteTopics({ topics: [topic] }),
  async set_config(admin, { topic, key, value }) {
    const resource = { type: ConfigResourceTypes.TOPIC, name: topic, configEntries: [{ name: key, value }] };
    await admin.alterConfigs({ resources: [resource] });
  },
  async get_config(admin, { topic, key }) {
    const resource = { type: ConfigResourceTypes.TOPIC, name: topic, configNames: [key] };
    return (await admin.describeConfigs({ resources: [resource] })).resources[0].configEntries[0].configValue;
  },
  async delete_records(admin, { topic, partition, offset }) {
    // It looks for the leader only in metadata that it already has.
    await admin.fetchTopicOffsets(topic);
    await admin.deleteTopicRecords({ topic, partitions: [{ partition, offset: String(offset) }] });
  },
  list_groups: async (admin) => (await admin.listGroups()).groups.map((group) => group.groupId),
  async describe_group(admin, { group }) {
    const [{ state, members }] = (await admin.describeGroups([group])).groups;
    return [state, members.length];
  },
  async committed(admin, { group, topic, partition }) {
    const [{ partitions }] = await admin.fetchOffsets({ groupId: group, topics: [topic] });
    return foundOffset(pick(partitions, partition).offset);
  },
  async delete_group(admin, { group }) {
    await admin.deleteGroups([group]);
  },
};

function perform(request) {
  const operation = { produce, read, consume }[request.op];
  if (operation) return operation(request);
  return connected(kafka.admin(), (admin) => adminOperations[request.op](admin, request));
}

async function main() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    try {
      emit('done', { result: (await perform(JSON.parse(line))) ?? null });
    } catch (error) {
      console.error(error);
      emit('failed', { error: String(error) });
    }
  }
}

main();
